"""The real transformers classes with random weights, for models that tests do not download."""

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
