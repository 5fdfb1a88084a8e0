"""ResNet-18 as one compiled function: a batch of RGB images to ImageNet's scores for each."""

import sys

import numpy as np

import mpsx
from mpsx import NDArray, nn

checkpoint = mpsx.formats.Checkpoint("microsoft/resnet-18")
MEAN, DEVIATION = mpsx.asarray([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def convolution(name: str, stride: int = 1) -> nn.Conv2d:
    """With its batch norm folded into the weight and the bias."""
    weight = checkpoint[f"resnet.{name}.convolution.weight"]
    scale, shift, mean, variance = (
        checkpoint[f"resnet.{name}.normalization.{part}"]
        for part in ("weight", "bias", "running_mean", "running_var")
    )
    scale = scale / mpsx.sqrt(variance + 1e-5)
    weight, bias = weight * scale[:, None, None, None], shift - mean * scale
    return nn.Conv2d(weight, bias, stride=stride, padding=weight.shape[-1] // 2)


def block(stage: int, number: int) -> tuple[nn.Conv2d, nn.Conv2d, nn.Conv2d | None]:
    name = f"encoder.stages.{stage}.layers.{number}"
    stride = 2 if stage > 0 and number == 0 else 1
    shortcut = convolution(f"{name}.shortcut", stride) if stride == 2 else None
    return convolution(f"{name}.layer.0", stride), convolution(f"{name}.layer.1"), shortcut


stem, pool, relu = convolution("embedder.embedder", 2), nn.MaxPool2d(3, 2, 1), nn.ReLU()
blocks = [block(stage, number) for stage in range(4) for number in range(2)]
classifier = nn.Linear(checkpoint["classifier.1.weight"], checkpoint["classifier.1.bias"])


@mpsx.compile
def classify(images: NDArray) -> NDArray:
    """`images` are uint8, of shape (batch, height, width, 3)."""
    x = (images.transpose((0, 3, 1, 2)) / 255 - MEAN) / DEVIATION
    x = pool(relu(stem(x)))
    for first, second, shortcut in blocks:
        x = relu(second(relu(first(x))) + (shortcut(x) if shortcut else x))
    return classifier(x.mean(axis=(2, 3)))


if __name__ == "__main__":
    from PIL import Image, ImageOps

    pictures = [ImageOps.fit(Image.open(path).convert("RGB"), (224, 224)) for path in sys.argv[1:]]
    for path, best in zip(
        sys.argv[1:], mpsx.argmax(classify(np.stack(pictures)), axis=1), strict=True
    ):
        print(f"{path}: {checkpoint.config['id2label'][str(int(best))]}")
