"""Makes the PyTorch models in this folder, with both exporters. It needs the extra `export`."""

from pathlib import Path

import onnx
import torch
from torch import nn
from torch.nn import functional


def block(inputs, outputs, kernel, activation, stride=1, groups=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation)


class Classic(nn.Module):
    """The classifier of the tutorials."""

    shape = (1, 14, 14)

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 6, 3)
        self.head = nn.Sequential(
            nn.Linear(24, 12), nn.BatchNorm1d(12), nn.ReLU(), nn.Dropout(), nn.Linear(12, 5)
        )

    def forward(self, x):
        x = functional.relu(functional.max_pool2d(self.first(x), 2))
        x = functional.max_pool2d(functional.relu(self.second(x)), 2)
        return functional.log_softmax(self.head(x.view(x.size(0), -1)), dim=1)


class Mobile(nn.Module):
    """A residual block with squeeze and excitation, and a channel shuffle."""

    shape = (3, 15, 13)

    def __init__(self):
        super().__init__()
        self.stem = block(3, 8, 3, nn.Hardswish(), stride=2)
        self.body = nn.Sequential(block(8, 8, 3, nn.ReLU6(), groups=8), block(8, 8, 1, nn.SiLU(), groups=2))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
        self.head = nn.Sequential(nn.BatchNorm2d(8), nn.PReLU(8), nn.MaxPool2d(3, 2, ceil_mode=True))
        self.classes = nn.Linear(8, 4)

    def forward(self, x):
        x = self.stem((x - torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1)) / 0.25)
        y = self.body(x)
        x = x + y * self.gate(y)
        batch, channels, height, width = x.shape
        x = x.view(batch, 2, channels // 2, height, width).transpose(1, 2).reshape(x.shape)
        return self.classes(self.head(x).mean((2, 3))).softmax(1)


class Dense(nn.Module):
    """Maps in and maps out, as in segmentation."""

    shape = (2, 9, 10)

    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(2, 4, 3), nn.LeakyReLU(0.1))
        self.pool = nn.AvgPool2d(3, 2, padding=1, ceil_mode=True)
        self.up = nn.ConvTranspose2d(4, 4, 3, 2, padding=1, output_padding=1)
        self.last = nn.Conv2d(6, 3, 3, padding=2, dilation=2, padding_mode="reflect")

    def forward(self, x):
        x = self.pool(self.down(x))
        left, right = self.up(x).chunk(2, dim=1)
        y = torch.cat([functional.interpolate(x, scale_factor=2), left.tanh() - right.clamp(-0.1, 0.1)], 1)
        return self.last(y)[:, :, 1:-1].sigmoid(), x


class Sound(nn.Module):
    """1-D layers."""

    shape = (3, 20)

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv1d(3, 6, 4, padding="same"), nn.ReLU(), nn.BatchNorm1d(6), nn.MaxPool1d(2)),
            *(nn.Conv1d(6, 4, 3, stride=2), nn.AvgPool1d(2), nn.Flatten(), nn.Linear(8, 3, bias=False)),
        )

    def forward(self, x):
        return self.layers(x)


class Transformer(nn.Module):
    """Patches and a class token, PyTorch's own encoder layer, and causal attention written by hand."""

    shape = (2, 6, 6)

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(2, 16, 2, 2)
        self.token, self.places = nn.Parameter(torch.randn(1, 1, 16)), nn.Parameter(torch.randn(10, 16) / 4)
        self.encoder = nn.TransformerEncoderLayer(16, 2, 24, activation="gelu", batch_first=True)
        self.heads, self.norm, self.classes = nn.Linear(16, 48), nn.LayerNorm(16), nn.Linear(16, 8)

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = self.encoder(torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.places)
        parts = self.heads(x).reshape(x.shape[0], 10, 3, 2, 8).permute(2, 0, 3, 1, 4).unbind()
        seen = functional.scaled_dot_product_attention(*parts, is_causal=True)
        return self.classes(self.norm(x + seen.transpose(1, 2).flatten(2)))


class Recurrent(nn.Module):
    """Stacked, two-way and single-step layers, from zeros and from a learnt state."""

    shape = (5, 6)

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 4, 2, batch_first=True, bidirectional=True)
        self.gru, self.start = nn.GRU(8, 8, batch_first=True), nn.Parameter(torch.randn(1, 1, 8) / 2)
        self.cell, self.classes = nn.LSTMCell(8, 8), nn.Linear(16, 5)

    def forward(self, x):
        x, _ = self.lstm(x)
        x, last = self.gru(x, self.start.expand(-1, x.shape[0], -1).contiguous())
        return self.classes(torch.cat([x[:, -2], self.cell(last.squeeze(0))[0]], 1))


class Segmenter(nn.Module):
    """A U-Net's shape, with each normalisation and both rules of bilinear resizing."""

    shape = (3, 12, 10)

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.Mish())
        self.down = nn.Sequential(nn.Conv2d(8, 8, 3, 2, 1), nn.InstanceNorm2d(8, affine=True), nn.ELU(0.5))
        self.up = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)
        self.last = nn.Sequential(nn.Conv2d(16, 8, 3, padding=1), nn.Softplus(), nn.Conv2d(8, 6, 1))

    def forward(self, x):
        x = self.first(x)
        y = self.up(self.down(x))
        y = self.last(torch.cat([torch.maximum(x, y), y], 1))
        return functional.interpolate(functional.normalize(y), (17, 15), mode="bilinear")


def export(model, path, *, dynamo):
    open_batch = {"dynamic_shapes": ({0: "batch"},)} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
    example = (torch.rand(2, *model.shape),)
    opset = None if dynamo else 14 if isinstance(model, Transformer) else 13
    torch.onnx.export(
        model,
        example,
        path,
        input_names=["x"],
        opset_version=opset,
        dynamo=dynamo,
        external_data=False,
        **open_batch,
    )
    saved = onnx.load(path)
    for part in (saved.graph, *saved.graph.node, *saved.graph.input, *saved.graph.output):
        part.ClearField("metadata_props")  # They hold stack traces.
    saved.graph.ClearField("value_info")
    onnx.save(saved, path)


if __name__ == "__main__":
    torch.manual_seed(0)
    for network in (Classic, Mobile, Dense, Sound, Transformer, Recurrent, Segmenter):
        model = network()
        for _ in range(30):  # Gives batch normalisation its statistics.
            model(torch.rand(8, *model.shape))
        for exporter in ("script", "dynamo"):
            name = f"{network.__name__.lower()}_{exporter}.onnx"
            export(model.eval(), Path(__file__).with_name(name), dynamo=exporter == "dynamo")
