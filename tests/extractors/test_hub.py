"""HubExtractor against timm and transformers themselves."""

import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from featurekit import evaluate, load_model, make_model, predict, save_model, train
from featurekit.classifiers import KernelSVM
from featurekit.datasets import make_phantoms
from featurekit.evaluation import explain
from featurekit.extractors import HubExtractor
from featurekit.extractors._hub.files import ModelFiles
from featurekit.extractors._runtime import extraction
from featurekit.preprocessing import LesionCropper
from tests.told import logged

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

RESNET, DINO = "timm/resnet18.a1_in1k", "facebook/dinov2-small"
SLICES = np.stack(list(make_phantoms(3, 1, size=224).images))
LESIONS = make_phantoms(2, 1, unit="lesion").images


@pytest.fixture(autouse=True)
def fresh_and_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: None)
    monkeypatch.setattr(extraction, "_loaded", {})


def normalised(pixels, mean=(0.485, 0.456, 0.406), deviation=(0.229, 0.224, 0.225)):
    mean, deviation = (torch.tensor(each)[:, None, None] for each in (mean, deviation))
    return (torch.tensor(np.array(pixels))[:, None] / 255 - mean) / deviation


def at_centre(maps):
    """(n, channels, h, w) under a Gaussian of 3 mm in 45."""
    mm = (torch.arange(maps.shape[-1]) + 0.5) * 45 / maps.shape[-1] - 22.5
    return maps.flatten(2) @ (-(mm[:, None] ** 2 + mm**2) / 18).flatten().softmax(0)


def save_timm(folder, architecture="resnet10t", **arguments):
    torch.manual_seed(0)
    module = timm.create_model(architecture, num_classes=3, **arguments).eval()
    timm.models._hub.save_for_hf(module, folder, model_args=arguments, safe_serialization=True)
    return module


def save_vit(folder, kind=None, settings=None, **saving):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    kind = kind or transformers.ViTForImageClassification
    config = kind.config_class(num_hidden_layers=4, image_size=32, **sizes, **settings or {})
    module = kind(config).eval()
    module.save_pretrained(folder, **saving)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return module


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@torch.inference_mode()
def test_a_cnn_gives_what_timm_gives():
    peer = timm.create_model(f"hf-hub:{RESNET}", pretrained=True, num_classes=0).eval()
    assert_allclose(HubExtractor(RESNET).transform(SLICES), peer(normalised(SLICES)), atol=1e-4)
    maps = peer.forward_intermediates(normalised(SLICES), indices=[3, 2], intermediates_only=True)
    found = HubExtractor(RESNET, ["layer3", "layer2"]).transform(SLICES)
    assert_allclose(found, torch.hstack([each.mean((2, 3)) for each in maps[::-1]]), atol=1e-4)


@torch.inference_mode()
def test_a_transformer_gives_what_transformers_gives():
    processor = transformers.AutoImageProcessor.from_pretrained(DINO, do_resize=False)
    inputs = processor(list(SLICES[..., None].repeat(3, 3)), return_tensors="pt")
    outputs = transformers.AutoModel.from_pretrained(DINO)(**inputs, output_hidden_states=True)
    assert_allclose(HubExtractor(DINO).transform(SLICES), outputs.pooler_output, atol=1e-4)
    found = HubExtractor(DINO, "encoder.layer.4").transform(SLICES)
    assert_allclose(found, outputs.hidden_states[5][:, 1:].mean(1), atol=1e-4)


@torch.inference_mode()
def test_a_lesion_is_pooled_at_its_centre_over_planes_and_mirror_images():
    peer = timm.create_model(f"hf-hub:{RESNET}", pretrained=True, features_only=True).eval()
    expected = []
    for lesion in LESIONS.slices:
        planes = normalised(lesion.planes())
        maps = peer(torch.cat([planes, planes.flip(3)]))
        expected.append(torch.hstack([at_centre(maps[1]), at_centre(maps[2])]).mean(0))
    for layers in ("lesion", ["layer1", "layer2"]):
        found = HubExtractor(RESNET, layers).transform(LESIONS)
        assert_allclose(found, torch.stack(expected), atol=1e-4)


@torch.inference_mode()
def test_tokens_are_pooled_as_a_map_at_the_size_of_the_crop(tmp_path):
    peer, crops = save_vit(tmp_path).vit, list(LESIONS)
    inputs = normalised(crops, [0.5] * 3, [0.5] * 3)
    states = peer(
        torch.cat([inputs, inputs.flip(3)]),
        interpolate_pos_encoding=True,
        output_hidden_states=True,
    ).hidden_states
    maps = torch.cat([states[1], states[2]], 2)[:, 1:].transpose(1, 2).unflatten(2, (7, 7))
    expected = at_centre(maps).unflatten(0, (2, -1)).mean(0)
    assert_allclose(HubExtractor(tmp_path, "lesion").transform(crops), expected, atol=1e-5)


@torch.inference_mode()
def test_maps_with_their_channels_last_are_told_apart(tmp_path):
    small = {"img_size": 64, "embed_dim": 16, "depths": [1, 1], "num_heads": [1, 1]}
    peer = save_timm(tmp_path, "swin_tiny_patch4_window7_224", window_size=4, **small)
    pixels = SLICES[:, 80:144, 80:144]
    maps = peer.forward_intermediates(normalised(pixels), intermediates_only=True)
    assert maps[0].shape[1:] == (16, 16, 16)
    found = HubExtractor(tmp_path, ["layers.0", "layers.1"], size=64).transform(pixels)
    assert_allclose(found, torch.hstack([each.mean((2, 3)) for each in maps]), atol=1e-5)


@torch.inference_mode()
def test_a_pooler_that_was_never_trained_is_not_used(tmp_path):
    peer, pixels = save_vit(tmp_path, max_shard_size="20KB").vit, SLICES[:, 96:128, 96:128]
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    expected = peer(normalised(pixels, [0.5] * 3, [0.5] * 3)).last_hidden_state[:, 0]
    assert_allclose(HubExtractor(tmp_path).transform(pixels), expected, atol=1e-5)


def test_weights_that_do_not_fill_the_model_are_refused(tmp_path):
    save_vit(tmp_path / "vit")
    edit_config(tmp_path / "vit", num_hidden_layers=5)
    save_timm(tmp_path / "cnn")
    edit_config(tmp_path / "cnn", architecture="resnet14t")
    for folder in ("vit", "cnn"):
        with pytest.raises(ValueError, match=f"Cannot run .*{folder}"):
            HubExtractor(tmp_path / folder).transform(SLICES)


def test_a_model_that_masks_at_random_is_refused(tmp_path):
    save_vit(tmp_path, transformers.ViTMAEModel, {"patch_size": 4})
    with pytest.raises(ValueError, match="other features each time"):
        HubExtractor(tmp_path).transform(SLICES)


def test_a_layer_that_cannot_be_pooled_is_refused(tmp_path):
    small = {"img_size": 64, "embed_dim": 16, "depths": [1, 1], "num_heads": [1, 1]}
    save_timm(tmp_path / "swin", "swin_tiny_patch4_window7_224", window_size=4, **small)
    save_timm(tmp_path / "hiera", "hiera_tiny_224", embed_dim=8, stages=[1, 1, 1, 1])
    for folder, layer, message in [
        ("swin", "layers.0.blocks.0.attn", "windows"),
        ("swin", "patch_embed.norm", "as many channels as rows"),
        ("hiera", "lesion", "order of their places"),
    ]:
        with pytest.raises(ValueError, match=message):
            HubExtractor(tmp_path / folder, layer).transform(SLICES)


def test_a_crop_that_patches_do_not_tile_is_given_at_the_size_of_the_model(tmp_path):
    save_vit(tmp_path, settings={"patch_size": 32})
    assert HubExtractor(tmp_path, "lesion").for_the_record()["input"] == [32, 32]


@torch.inference_mode()
def test_registers_are_no_patches(tmp_path):
    settings = {"patch_size": 8, "num_register_tokens": 8}
    peer = save_vit(tmp_path, transformers.Dinov2WithRegistersModel, settings)
    pixels = SLICES[:, 96:128, 96:128]
    states = peer(normalised(pixels, [0.5] * 3, [0.5] * 3), output_hidden_states=True).hidden_states
    found = HubExtractor(tmp_path, "encoder.layer.1").transform(pixels)
    assert_allclose(found, states[2][:, 9:].mean(1), atol=1e-5)


def test_pickled_weights_are_not_read(tmp_path):
    module = save_timm(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(module.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(OSError, match=r"no model\.safetensors"):
        HubExtractor(tmp_path).transform(SLICES)


def test_a_config_cannot_have_code_run_or_other_files_read(tmp_path, monkeypatch):
    vit, cnn = tmp_path / "vit", tmp_path / "cnn"
    save_vit(vit)
    save_timm(cnn)
    expected = [HubExtractor(folder).transform(SLICES) for folder in (vit, cnn)]
    (vit / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    edit_config(vit, auto_map=own, transformers_weights="own.bin", _attn_implementation="no/such")
    edit_config(cnn, model_args={"pretrained_cfg_overlay": {"file": str(cnn / "own.pth")}})
    monkeypatch.setattr(torch, "load", None)
    for folder, features in zip((vit, cnn), expected, strict=True):
        assert_allclose(HubExtractor(folder).transform(SLICES), features)
    edit_config(vit, model_type="own")
    with pytest.raises(ValueError, match="Cannot run"):
        HubExtractor(vit).transform(SLICES)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layers": "layer9"}, r"no layer 'layer9'.*layer1, layer2"),
        ({"layers": [2]}, "must be names"),
        ({"layers": []}, "must be names"),
        ({"pooling": "centre"}, "give layers"),
        ({"digest": "0" * 64}, "damaged"),
        ({"model": "resnet18"}, "neither a folder nor a repository"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        HubExtractor(**{"model": RESNET} | settings).transform(SLICES)


def test_a_batch_that_does_not_fit_is_halved(tmp_path, monkeypatch, caplog):
    save_timm(tmp_path)
    extractor = HubExtractor(tmp_path, size=32)
    expected, network = extractor.transform(SLICES), type(extractor._network())
    run = network._run

    def small_device(self, pixels):
        if len(pixels) > 1:
            raise torch.OutOfMemoryError
        return run(self, pixels)

    monkeypatch.setattr(network, "_run", small_device)
    assert_allclose(extractor.transform(SLICES), expected, atol=1e-5)
    assert logged(caplog, "out_of_memory")


def test_the_cache_tells_layers_and_weights_apart_and_needs_no_torch(tmp_path):
    save_timm(folder := tmp_path / "model")
    for weights_seed in (0, 1):
        for layers in ("layer1.0.conv1", "layer1.0.conv2"):
            plain = HubExtractor(folder, layers, size=32)
            cached = clone(plain).set_params(memory=tmp_path)
            assert_allclose(cached.transform(SLICES), plain.transform(SLICES))
        if not weights_seed:
            save_timm(folder, stem_width=8)
    assert len(cached.get_feature_names_out()) == 64
    np.save(tmp_path / "slices.npy", SLICES)
    script = """if True:
        import sys, numpy
        from featurekit.extractors import HubExtractor
        extractor = HubExtractor("model", "layer1.0.conv2", size=32, memory=".")
        extractor.set_output(transform="pandas").fit_transform(numpy.load("slices.npy"))
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_saved_model_names_its_commit_and_digest_or_holds_the_files(tmp_path):
    model = make_pipeline(HubExtractor(RESNET, size=64), KernelSVM()).fit(SLICES, [0, 1, 2])
    for embed in (False, True):
        save_model(model, path := tmp_path / "model.fk", embed_weights=embed)
        loaded = load_model(path)
        assert (path.stat().st_size > 40e6) == embed
        assert loaded[0].revision == ModelFiles.find(RESNET, None).commit
        assert loaded[0].digest == model[0].weights_digest()
        assert_allclose(loaded.decision_function(SLICES), model.decision_function(SLICES))
    assert model[0].revision is None


def test_a_file_that_names_no_commit_is_refused(tmp_path, monkeypatch):
    model = make_pipeline(HubExtractor(RESNET, size=64), KernelSVM()).fit(SLICES, [0, 1, 2])
    monkeypatch.setattr(HubExtractor, "pin", lambda self, embed: None)
    save_model(model, tmp_path / "model.fk")
    with pytest.raises(ValueError, match="needs other timm_resnet18_a1_in1k weights"):
        load_model(tmp_path / "model.fk")


def test_a_folder_is_fused_trained_explained_and_saved_whole(tmp_path):
    save_vit(folder := tmp_path / "private" / "My ViT")
    data = make_phantoms(8, 1, unit="lesion")
    unfitted = make_model(data, backbones=[folder, "profile"], memory=tmp_path)
    assert [name for name, _ in unfitted[-2].transformer_list] == ["local_My_ViT", "profile"]
    model = train(unfitted, data, n_folds=2, controls=False)
    expected = predict(model, data).rows
    page = evaluate(unfitted, data, n_folds=2, controls=False).to_html()
    assert "local/My ViT" in page and "input 112×112" in page and "private" not in page
    assert explain(model, data.images[:1])[0].heat.any()

    save_model(model, path := tmp_path / "model.fk")
    shutil.rmtree(folder)
    with zipfile.ZipFile(path) as archive:
        assert not any(b"private" in archive.read(name) for name in archive.namelist())
    found = predict(load_model(path), data).rows
    assert_allclose(found["probability_malignant"], expected["probability_malignant"], atol=1e-5)


def test_rows_depend_on_neither_order_nor_batch(tmp_path):
    save_timm(tmp_path)
    crops = LesionCropper().transform(LESIONS)
    extractor = HubExtractor(tmp_path, "lesion")
    expected = extractor.transform(crops)[[1, 0, 1]]
    found = extractor.set_params(batch_size=2).transform(crops[[1, 0, 1]])
    assert_allclose(found, expected, atol=1e-5)


def test_loading_a_model_does_not_import_torch():
    script = (
        "import sys, featurekit; featurekit.load_model('lidc'); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
