import ml_dtypes
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from mpsx._cli import main
from tests.formats.packing import write_folder
from tests.llm import small


@pytest.fixture
def mpsx_command(capsys):
    def run(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def folder(tmp_path):
    """A small model whose token 12 is the word w12."""
    tensors = {name: values.astype(ml_dtypes.bfloat16) for name, values in small.tensors().items()}
    path = write_folder(tmp_path / "a model", tensors, small.CONFIG_JSON)
    tokenizer = Tokenizer(models.WordLevel({f"w{index}": index for index in range(200)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(path / "tokenizer.json"))
    (path / "chat_template.jinja").write_text(
        "{% for m in messages %}w1 {{ m.content }} {% endfor %}w2"
    )
    return path
