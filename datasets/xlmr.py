"""The 250002 x 768 embedding table of XLM-RoBERTa (MIT licence). Downloads 1.1 GB from Hugging Face."""

import click
import numpy as np

from datasets.writing import target_argument, write

MODEL = "FacebookAI/xlm-roberta-base"
TENSOR = "roberta.embeddings.word_embeddings.weight"


def load() -> np.ndarray:
    try:
        from huggingface_hub import hf_hub_download
        from safetensors import safe_open
    except ImportError as error:
        raise click.UsageError(f"{error}. Run: pip install huggingface_hub safetensors") from None
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as weights:
        return weights.get_tensor(TENSOR)


@click.command(help=__doc__)
@target_argument
def main(target):
    write(load(), target)


if __name__ == "__main__":
    main()
