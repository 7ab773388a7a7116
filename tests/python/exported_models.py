"""Tiny models for the tests of `export`. Each function gives a model and the shape of a row."""

import timm
import torch
import torch.nn.functional as F
import torchvision
import transformers
from torch import nn

IMAGE = (3, 32, 32)


class Function(nn.Module):
    """`function(self, x)`, with modules, and with parameters that are given by their shapes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(torch.randn(part)) if type(part) is tuple else part)

    def forward(self, x):
        return self.function(self, x)


def images():
    return nn.Sequential(
        nn.Conv2d(3, 5, (3, 2), stride=(2, 1), padding=(1, 0)),
        nn.Sequential(nn.LeakyReLU(0.2), nn.MaxPool2d(3, 2, 1), nn.Identity()),
        nn.Conv2d(5, 4, 2, padding="same", bias=False),
        nn.Softplus(),
        nn.AvgPool2d(2, 1),
        nn.Flatten(),
        nn.Tanh(),
        nn.Linear(4 * 2 * 3, 6),
        nn.ReLU(),
        nn.Linear(6, 2),
    ), (3, 11, 9)


def ends_flat():
    return nn.Sequential(nn.Conv2d(2, 3, 2), nn.Sigmoid(), nn.Flatten()), (2, 4, 5)


def sequences():
    return nn.Sequential(nn.Linear(4, 3), nn.Flatten(), nn.Dropout(0), nn.Linear(6, 2)), (2, 4)


def residual_mlp():
    def forward(m, x):
        for _ in range(2):  # Each of these shares its weight and its bias.
            x = x + 0.5 * m.down(F.glu(m.up(m.norm(x))))
        x = F.linear(F.elu(x, 0.7), m.table, m.shift)
        return F.log_softmax(F.silu(x) @ m.table / (1 + m.gain.exp()), dim=1)

    parts = {"up": nn.Linear(6, 10), "down": nn.Linear(5, 6), "norm": nn.LayerNorm(6)}
    return Function(forward, table=(4, 6), shift=(4,), gain=(), **parts), (6,)


def functional_cnn():
    def forward(m, x):
        x = (x - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1).to(x)) / 2
        x = F.relu(F.conv2d(F.pad(x, (1, 2, 0, 1)), m.first, stride=2))
        y = F.max_pool2d(
            m.norm(F.conv2d(F.pad(x, (1,) * 4, "reflect"), m.second)), 2, ceil_mode=True
        )
        y = F.avg_pool2d(F.hardswish(y), 3, 1, 1, count_include_pad=False)
        x = torch.cat([x, F.interpolate(y, size=x.shape[2:])], 1)
        x *= F.hardsigmoid(x.mean((2, 3), keepdim=True))
        x = F.relu6(4 * x[:, 1:, ::2]).flip(3).roll(1, 2)
        return m.head(x.view(x.size(0), -1))

    parts = {"norm": nn.GroupNorm(2, 4), "head": nn.Linear(8 * 3 * 5, 3)}
    return Function(forward, first=(5, 3, 3, 3), second=(4, 5, 3, 3), **parts), (3, 10, 9)


def image_to_image():
    layers = [
        nn.Conv2d(2, 12, 1, 1, 2, bias=False),
        nn.PReLU(12),
        nn.InstanceNorm2d(12),
        nn.Linear(7, 3),
    ]
    return Function(lambda m, x: F.pixel_shuffle(m.body(x), 2), body=nn.Sequential(*layers)), (
        2,
        2,
        3,
    )


def resampling():
    def forward(m, x):
        x = F.interpolate(m.up(m.wide(x)), scale_factor=(1.5, 0.7), mode="bilinear")
        x = F.adaptive_avg_pool2d(m.same(x), (5, 4))
        x = F.unfold(x, (2, 3), (2, 1), (0, 1), (1, 2)).unfold(2, 3, 2)
        x = torch.einsum("bcwk,jck->bwj", x, m.mixer).repeat_interleave(2, 1)
        return m.line(torch.cat([x[:, :0], x], 1))

    parts = {
        "wide": nn.Conv2d(2, 4, (3, 2), (2, 1), (1, 2), dilation=(2, 3)),
        "up": nn.ConvTranspose2d(4, 2, (3, 4), (2, 3), (1, 2), (1, 0), groups=2),
        "same": nn.Conv2d(2, 2, 2, padding="same", dilation=3),
        "line": nn.ConvTranspose1d(4, 2, 2, 2, dilation=2),
    }
    return Function(forward, mixer=(3, 12, 3), **parts), (2, 7, 6)


def under_no_grad():
    def forward(m, x):
        with torch.no_grad():
            x = m.backbone(x)
        with torch.autocast("cpu", enabled=False):
            return m.head(x.detach().masked_fill(torch.arange(4) == 1, 2))

    backbone = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True))
    return Function(forward, backbone=backbone.requires_grad_(False), head=nn.Linear(4, 2)), (3,)


def signals():
    def forward(m, x):
        x = F.mish(m.norm(m.conv(x)))
        x = F.normalize(F.max_pool1d(x, 2) - F.avg_pool1d(x, 2).abs(), dim=1)
        return torch.stack([x.max(2).values, x.var(2), x.sum(2) ** 3], 1)

    return Function(forward, conv=nn.Conv1d(2, 5, 3, padding=1), norm=nn.BatchNorm1d(5)), (2, 8)


def sequence_first():
    """With PyTorch's own attention, on a learned query and under a mask."""

    def forward(m, x):
        x = m.encoder(x.transpose(0, 1), torch.ones(5, 5, dtype=torch.bool).triu(2))
        return m.pool(m.query.expand(-1, x.shape[1], -1), x, x)[0][0]

    encoder = nn.TransformerEncoderLayer(8, 2, 12, dropout=0)
    parts = {"encoder": encoder, "pool": nn.MultiheadAttention(8, 2), "query": (1, 1, 8)}
    return Function(forward, **parts), (5, 8)


def partly_frozen():
    conv, norm = (lambda: nn.Conv2d(3, 3, 2)), (lambda: nn.BatchNorm2d(3))
    model = nn.Sequential(conv(), norm(), nn.Tanh(), conv(), norm(), nn.Tanh(), conv(), nn.Tanh())
    model[0].requires_grad_(False)
    model[1].eval()
    model[3].weight.requires_grad_(False)
    model[4].requires_grad_(False)
    model[6].bias.requires_grad_(False)
    return model, (3, 6, 5)


def timm_resnet():
    block = timm.models.resnet.Bottleneck
    sizes = {"channels": (4, 4, 8, 8), "stem_width": 4, "stem_type": "deep", "num_classes": 5}
    return timm.models.ResNet(block, (1, 1, 1, 1), avg_down=True, **sizes), (3, 40, 40)


def torchvision_resnet():
    block = torchvision.models.resnet.Bottleneck
    return torchvision.models.ResNet(block, [1] * 4, num_classes=5, width_per_group=2), (3, 40, 40)


def transformers_resnet():
    sizes = {"embedding_size": 6, "hidden_sizes": [6, 8], "depths": [1, 2], "num_labels": 5}
    config = transformers.ResNetConfig(layer_type="basic", **sizes)
    return transformers.ResNetForImageClassification(config), IMAGE


def convnext():
    sizes = {"depths": (1, 1, 1, 1), "dims": (4, 4, 8, 8), "patch_size": 2, "num_classes": 5}
    return timm.models.ConvNeXt(use_grn=True, ls_init_value=0.5, **sizes), IMAGE


def mobilenet():
    block = torchvision.models.mobilenetv3.InvertedResidualConfig
    blocks = [block(8, 3, 16, 8, True, "RE", 2, 1, 1), block(8, 5, 16, 8, True, "HS", 1, 1, 1)]
    return torchvision.models.MobileNetV3(blocks, 8, num_classes=5, dropout=0), (3, 16, 16)


def efficientnet():
    settings = {"num_classes": 5, "pad_type": "same"}
    return timm.create_model("test_efficientnet", **settings), (3, 48, 48)


def timm_vit(**settings):
    sizes = {"embed_dim": 16, "depth": 2, "num_heads": 2, "num_classes": 5, "init_values": 0.1}
    return timm.models.VisionTransformer(32, 8, **sizes, **settings), IMAGE


def torchvision_vit():
    return torchvision.models.VisionTransformer(32, 8, 2, 2, 16, 24, num_classes=5), IMAGE


SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"intermediate_size": 24}


def transformers_vit(**settings):
    config = transformers.ViTConfig(image_size=32, patch_size=8, num_labels=5, **SMALL, **settings)
    return transformers.ViTForImageClassification(config), IMAGE


def eager_vit():
    return transformers_vit(attn_implementation="eager")


def swin():
    sizes = {"embed_dim": 8, "depths": (2, 1), "num_heads": (2, 2), "window_size": 4}
    return timm.models.SwinTransformer(32, num_classes=5, drop_path_rate=0, **sizes), IMAGE


def gpt2():
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0)
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(
        vocab_size=19, n_positions=9, n_embd=8, n_layer=1, n_head=2, **rates, **ends
    )
    return transformers.GPT2LMHeadModel(config), (7,)


def llama():
    config = transformers.LlamaConfig(vocab_size=19, num_key_value_heads=2, **SMALL)
    return transformers.LlamaForCausalLM(config), (7,)


def bert():
    rates = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    config = transformers.BertConfig(vocab_size=19, num_labels=5, **SMALL, **rates)
    return transformers.BertForSequenceClassification(config), (7,)


MODELS = [
    *(images, ends_flat, sequences),
    *(residual_mlp, functional_cnn, image_to_image, resampling, signals),
    *(sequence_first, partly_frozen, under_no_grad),
    *(timm_resnet, torchvision_resnet, transformers_resnet, convnext, mobilenet, efficientnet),
    *(timm_vit, torchvision_vit, transformers_vit, eager_vit, swin),
    *(gpt2, llama, bert),
]
