"""The real transformers classes with random weights, for models that tests do not download."""

from pathlib import Path

import torch


def random_encodec(folder, dead=False):
    """The 24 kHz layout (strides, codebooks, bandwidths), with fewer channels."""
    from transformers import EncodecConfig, EncodecModel

    torch.manual_seed(0)
    model = EncodecModel(EncodecConfig(num_filters=4, hidden_size=16)).eval()
    if not dead:  # new codebooks are all zero; draw them from the encoder's own output
        with torch.no_grad():
            for name, parameter in model.encoder.named_parameters():
                if "bias" in name:  # they would swamp the signal, and leave every code a near tie
                    parameter.zero_()
            sound = torch.randn(1, 1, 1024 * 320) * torch.rand(1024).repeat_interleave(320) * 0.3
            vectors = model.encoder(sound)[0].T
            for level, layer in enumerate(model.quantizer.layers):
                drawn = vectors[torch.randperm(1024)]
                layer.codebook.embed.copy_(drawn if level == 0 else (drawn - vectors) / 2**level)
    model.save_pretrained(folder)
    return str(folder)


def random_wavlm(folder):
    from transformers import Wav2Vec2FeatureExtractor, WavLMConfig, WavLMForXVector

    torch.manual_seed(0)
    config = WavLMConfig(
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        conv_dim=[16] * 7,
        tdnn_dim=[16] * 5,
        xvector_output_dim=16,
    )
    WavLMForXVector(config).save_pretrained(folder)
    Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return str(folder)


def random_dac(folder):
    """The 44 kHz layout, with fewer channels."""
    from transformers import DacConfig, DacModel

    torch.manual_seed(0)
    shape = DacConfig(encoder_hidden_size=2, decoder_hidden_size=16, sampling_rate=44100)
    model = DacModel(shape).eval()
    for module in model.modules():  # transformers' own initial weights let the signal die out
        if isinstance(module, torch.nn.Conv1d | torch.nn.ConvTranspose1d):
            torch.nn.init.normal_(module.weight, std=0.7 / module.weight[0].numel() ** 0.5)
            torch.nn.init.normal_(module.bias, std=0.002)
    model.save_pretrained(folder)
    return str(folder)


def random_vocos(folder, width=12):
    """The names and the layout of the published checkpoint, with fewer channels and blocks."""
    layers = {
        "backbone.embed": (width, 16, 7),
        "backbone.final_layer_norm": (width,),
        "head.out": (1282, width),
    }
    shapes = {"feature_extractor.codebook_weights": (16 * 1024, 16), "head.istft.window": (1280,)}
    blocks = [f"backbone.convnext.{number}" for number in range(2)]
    for block in blocks:
        layers[f"{block}.dwconv"], shapes[f"{block}.gamma"] = (width, 1, 7), (width,)
        layers[f"{block}.pwconv1"], layers[f"{block}.pwconv2"] = (20, width), (width, 20)
    for owner in ("backbone", *blocks):
        shapes |= {f"{owner}.norm.{part}.weight": (4, width) for part in ("scale", "shift")}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    torch.manual_seed(0)
    Path(folder).mkdir(exist_ok=True)
    weights = {name: 0.4 * torch.randn(shape) for name, shape in shapes.items()}
    torch.save(weights, Path(folder, "pytorch_model.bin"))
    return str(folder)
