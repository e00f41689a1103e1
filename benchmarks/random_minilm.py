"""A model of all-MiniLM-L6-v2's shape with random weights, for machines without a network."""

from dedup.models.bundle import load_model

MINILM_SIZES = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}


def save_random_minilm(folder: str) -> str:
    """The shipped tower has MiniLM's vocabulary."""
    from transformers import BertConfig, BertModel, BertTokenizerFast

    tokenizer = load_model("cnn", "cpu").encoder.tokenizer
    config = BertConfig(vocab_size=tokenizer.get_vocab_size(), **MINILM_SIZES)
    BertModel(config).save_pretrained(folder)
    BertTokenizerFast(tokenizer_object=tokenizer, model_max_length=256).save_pretrained(folder)
    return folder
