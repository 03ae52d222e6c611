"""Tiny random models of many kinds, each with a padded batch. They were chosen in this project."""

import re
from functools import partial

import pytest

from tests.convert.agreement import assert_agrees, torch

transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")
nn = torch.nn

_SIZES = {
    r"(encoder_|decoder_)?hidden_size|d_model|n_embd|dim|embed_dim|word_embed_proj_dim": 16,
    r"(\w*intermediate_size|\w*ffn_dim|d_ff|hidden_dim|n_inner|embedding_size)": 24,
    r"num_(hidden_|decoder_)?layers|(encoder|decoder)_layers|n_layers?": 2,
    r"num_(attention_)?heads|(encoder|decoder)_attention_heads|n_heads?": 4,
    r"num_key_value_heads|num_experts_per_tok": 2,
    r"head_dim|d_kv|num_local_experts|num_experts": 4,
    r"(decoder_)?vocab_size": 40,
    r"\w*(dropout|pdrop|layerdrop|drop_path)\w*": 0.0,
    r"image_size": 16,
    r"patch_size": 4,
    r"pad_token_id": 1,
    r"(bos|eos|decoder_start)_token_id": 2,
}
"""For the fields of a config that match. Dropout is off, since its draws cannot agree."""


def tiny_config(kind, **options):
    fields = transformers.AutoConfig.for_model(kind).to_dict()
    sizes = {
        name: size
        for name, value in fields.items()
        for pattern, size in _SIZES.items()
        if re.fullmatch(pattern, name) and not isinstance(value, list | bool)
    }
    lengths = {"layer_types": None} if "layer_types" in fields else {}
    return transformers.AutoConfig.for_model(kind, **(sizes | lengths | options))


def tokens(length=7):
    ids, mask = torch.randint(3, 40, (2, length)), torch.ones(2, length, dtype=torch.long)
    ids[1, -2:], mask[1, -2:] = 1, 0
    return {"input_ids": ids, "attention_mask": mask}


def _labels(batch):
    return batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)


def text():
    return (batch := tokens(8)) | {"labels": _labels(batch)}


def classified_text():
    return tokens() | {"labels": torch.tensor([0, 1])}


def spans():
    positions = {"start_positions": torch.tensor([0, 2]), "end_positions": torch.tensor([3, 90])}
    return tokens() | positions


def translation():
    return tokens() | {"labels": _labels(tokens(5))}


def images(size=16):
    return {"pixel_values": torch.randn(2, 3, size, size)}


def classified_images(size=16):
    return images(size) | {"labels": torch.tensor([0, 1])}


def segmented_images(size=32):
    labels = torch.randint(2, (2, size, size))
    labels[1, -5:] = 255
    return images(size) | {"labels": labels}


def padded_images():
    mask = torch.ones(2, 32, 32, dtype=torch.long)
    mask[1, :, 20:] = 0
    return images(32) | {"pixel_mask": mask}


def spectrograms():
    return {"input_features": torch.randn(2, 8, 20), "labels": _labels(tokens(5))}


def waveforms():
    mask = torch.ones(2, 200, dtype=torch.long)
    mask[1, 150:] = 0
    labels = _labels(tokens(5))
    return {"input_values": torch.randn(2, 200), "attention_mask": mask, "labels": labels}


def captioned_images():
    return tokens() | images() | {"return_loss": True}


def from_hub(task, kind, batch, prepare=lambda module: module, **options):
    def build():
        auto = getattr(transformers, f"AutoModel{task}")
        return prepare(auto.from_config(tiny_config(kind, **options))), batch()

    return build


def with_adapter(config, **options):
    return lambda module: peft.get_peft_model(module, getattr(peft, config)(**options))


def with_checkpoints(module):
    module.gradient_checkpointing_enable()
    return module


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.embed, self.head = nn.Embedding(40, 8, padding_idx=1), nn.Linear(16, 40)
        self.layers = layer(8, 8, 2, batch_first=True, bidirectional=True)

    def forward(self, input_ids, attention_mask, labels):
        logits = self.head(self.layers(self.embed(input_ids))[0] * attention_mask[..., None])
        return {"loss": nn.functional.cross_entropy(logits.transpose(1, 2), labels)}


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(40, 16)
        self.body = nn.Transformer(16, 4, 1, 1, 24, dropout=0, batch_first=True)

    def forward(self, input_ids, attention_mask, labels):
        padding, causal = attention_mask == 0, self.body.generate_square_subsequent_mask(5)
        hidden = self.body(
            self.embed(input_ids),
            self.embed(labels.clamp(min=0)),
            tgt_mask=causal,
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )
        logits = hidden @ self.embed.weight.T
        return {"loss": nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())}


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.SiLU(True))
        self.low = nn.Sequential(
            nn.MaxPool2d(2), nn.GroupNorm(2, 4), nn.ConvTranspose2d(4, 4, 2, 2)
        )
        self.out = nn.Conv2d(8, 2, 3, padding=1, padding_mode="reflect")

    def forward(self, pixel_values, labels):
        skip = self.down(pixel_values)
        logits = self.out(torch.cat([skip, self.low(skip)], 1))
        return {"loss": nn.functional.cross_entropy(logits, labels, ignore_index=255)}


_decoder = partial(from_hub, "ForCausalLM", batch=text)
_encoder = partial(from_hub, "ForMaskedLM", batch=text)
_seq2seq = partial(from_hub, "ForSeq2SeqLM", batch=translation)
_vision = partial(from_hub, "ForImageClassification", batch=classified_images)
_segmenter = partial(from_hub, "ForSemanticSegmentation", batch=segmented_images)
_larger = partial(classified_images, 32)
_resnet = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
_waves = {"conv_dim": [8, 8], "conv_stride": [4, 2], "conv_kernel": [6, 3], "mask_time_prob": 0.0}
_waves |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
_lora = {"r": 2, "target_modules": "all-linear", "init_lora_weights": False}


def _detr():
    backbone = tiny_config("resnet", **_resnet, out_features=["stage2"])
    options = {"backbone_config": backbone, "num_queries": 3}
    return from_hub("ForObjectDetection", "detr", padded_images, **options)()


def _clip():
    towers = {f"{p}_config": tiny_config(f"clip_{p}_model").to_dict() for p in ("text", "vision")}
    return from_hub("", "clip", captioned_images, **towers, projection_dim=8)()


ARCHITECTURES = {
    "encoders": {
        "BERT": _encoder("bert"),
        "BERT, eager attention": _encoder("bert", attn_implementation="eager"),
        "RoBERTa": from_hub("ForSequenceClassification", "roberta", classified_text),
        "DistilBERT": from_hub("ForQuestionAnswering", "distilbert", spans),
        "ALBERT": _encoder("albert"),
        "DeBERTa-v2": _encoder("deberta-v2", relative_attention=True, pos_att_type=["c2p", "p2c"]),
        "ModernBERT": _encoder("modernbert", local_attention=4),
    },
    "decoders": {
        "GPT-2": _decoder("gpt2"),
        "Llama": _decoder("llama"),
        "Llama, checkpoints": _decoder("llama", prepare=with_checkpoints, tie_word_embeddings=True),
        "Llama, classifier": from_hub("ForSequenceClassification", "llama", classified_text),
        "Qwen3": _decoder("qwen3"),
        "Gemma 2": _decoder("gemma2", sliding_window=3, attn_implementation="eager"),
        "GPT-NeoX": _decoder("gpt_neox", head_dim=8, hidden_size=32),
        "OPT": _decoder("opt"),
        "BLOOM": _decoder("bloom"),
    },
    "mixtures of experts": {
        "Mixtral": _decoder("mixtral", output_router_logits=True),
        "Qwen2-MoE": _decoder("qwen2_moe"),
    },
    "state-space models": {
        "Mamba": _decoder("mamba", state_size=4, intermediate_size=32),
        "Mamba-2": _decoder("mamba2", state_size=4, head_dim=8, n_groups=2, chunk_size=3),
    },
    "sequence to sequence": {
        "T5": _seq2seq("t5", decoder_start_token_id=2),
        "BART": _seq2seq("bart"),
        "Marian": _seq2seq("marian"),
    },
    "speech": {
        "Whisper": from_hub(
            "ForSpeechSeq2Seq", "whisper", spectrograms, num_mel_bins=8, max_source_positions=10
        ),
        "wav2vec 2.0": from_hub("ForCTC", "wav2vec2", waveforms, **_waves),
    },
    "vision": {
        "ViT": _vision("vit"),
        "ResNet": _vision("resnet", batch=_larger, **_resnet),
        "ConvNeXt": _vision("convnext", num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]),
        "Swin": _vision("swin", depths=[2, 1], num_heads=[2, 2], window_size=2),
        "DINOv2": _vision("dinov2", batch=partial(classified_images, 24)),
        "CLIP": _clip,
    },
    "detection": {
        "DETR": _detr,
        "YOLOS": from_hub(
            "ForObjectDetection", "yolos", images, image_size=[24, 24], num_detection_tokens=3
        ),
    },
    "segmentation": {
        "SegFormer": _segmenter(
            "segformer", hidden_sizes=[8] * 4, depths=[1] * 4, num_attention_heads=[2] * 4
        ),
        "U-Net": lambda: (UNet(), segmented_images(8)),
    },
    "adapters": {
        "LoRA": _decoder("llama", prepare=with_adapter("LoraConfig", **_lora)),
        "DoRA": _encoder("bert", prepare=with_adapter("LoraConfig", **_lora, use_dora=True)),
        "prefix tuning": _decoder(
            "gpt2",
            prepare=with_adapter("PrefixTuningConfig", task_type="CAUSAL_LM", num_virtual_tokens=3),
        ),
    },
    "`torch.nn`": {
        "Transformer": lambda: (Translator(), translation()),
        "LSTM": lambda: (Recurrent(nn.LSTM), text()),
        "GRU": lambda: (Recurrent(nn.GRU), text()),
    },
}
BUILDERS = {name: build for kind in ARCHITECTURES.values() for name, build in kind.items()}


NEED_AN_EXAMPLE = {"DETR"}
"""It looks for infinities in its activations."""


def build(name):
    """The module in training mode, and its batch."""
    torch.manual_seed(0)
    module, batch = BUILDERS[name]()
    with torch.no_grad():
        for weight in module.parameters():  # Many start as zeros or ones, which would hide a fault.
            weight += 0.05 * torch.randn_like(weight)
    return module.train(), batch


def check(name):
    module, batch = build(name)
    assert_agrees(module, tolerance=2e-4, example=name in NEED_AN_EXAMPLE, **batch)
