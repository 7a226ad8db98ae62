"""Any image model of timm or transformers: its files, its network, and its features."""
