"""What a pair classifier needs of one question, worked out once for all of its pairs."""

from typing import NamedTuple, Self, cast

import numpy as np
import torch
from torch.nn import functional

from dedup.models.cuda import to_device
from dedup.models.exact_words import FULL_BODY, MUCH_CODE

KEYWORDS = 3
NO_TERM, NO_PHRASE = 2**31 - 1, 2**62  # which sort last


class Side(NamedTuple):
    """A row for each question. Columns that are empty for all of them are left out."""

    vector: torch.Tensor
    filters: torch.Tensor
    body_size: torch.Tensor  # from 0 without a body, to 1 with a full one
    code: torch.Tensor
    familiarity: torch.Tensor
    token_count: torch.Tensor
    term_count: torch.Tensor

    tokens: torch.Tensor  # of the title
    attention: torch.Tensor
    phrases: torch.Tensor  # its pairs of neighbouring tokens, sorted

    terms: torch.Tensor  # sorted, and the rest in their order
    tf_idf: torch.Tensor
    rarity: torch.Tensor
    title_rarity: torch.Tensor  # zero for a term of the body
    is_keyword: torch.Tensor

    @classmethod
    def of(cls, records: np.ndarray, device: torch.device) -> Self:
        def field(name: str, kind: torch.dtype, width: int | None = None) -> torch.Tensor:
            values = records[name] if width is None else records[name][:, :width]
            return to_device(values.copy(), device).to(kind)

        token_width = max(2, int(records["attention"].any(axis=0).sum()))
        tokens = field("tokens", torch.int64, token_width)
        attention = field("attention", torch.float32, token_width)
        phrases = (tokens[:, :-1] << 32 | tokens[:, 1:]).where(attention[:, 1:] > 0, NO_PHRASE)

        term_width = max(1, int(records["uses"].any(axis=0).sum()))
        uses = field("uses", torch.float32, term_width)
        terms, places = field("terms", torch.int32, term_width).where(uses > 0, NO_TERM).sort()
        rarity = field("rarity", torch.float32, term_width).gather(1, places) / 255
        term_count, title_terms = uses.count_nonzero(1), field("title_terms", torch.int64)
        return cls(
            vector=functional.normalize(field("vector", torch.float32)),
            filters=functional.normalize(field("filters", torch.float32), dim=2),
            body_size=((term_count - title_terms) / FULL_BODY).clamp(max=1),
            code=field("code", torch.float32) / MUCH_CODE,
            familiarity=field("familiarity", torch.float32) / 255,
            token_count=attention.count_nonzero(1),
            term_count=term_count,
            tokens=tokens,
            attention=functional.normalize(attention, p=1),
            phrases=phrases.sort().values,
            terms=terms,
            tf_idf=functional.normalize(rarity * (1 + uses.gather(1, places).clamp(min=1).log())),
            rarity=rarity,
            title_rarity=rarity * (places < title_terms[:, None]),
            is_keyword=places < KEYWORDS,
        )

    def take(self, rows: torch.Tensor) -> "Side":
        return cast(Side, _Rows(self, rows))


class _Rows:
    """Some rows of a side. Each field is copied only if it is asked for."""

    def __init__(self, side: Side, rows: torch.Tensor) -> None:
        self._side, self._rows = side, rows
        tokens = max(2, int(side.token_count[rows].max()))
        terms = max(1, int(side.term_count[rows].max()))
        self._widths = {"tokens": tokens, "attention": tokens, "phrases": tokens - 1}
        self._widths |= dict.fromkeys(Side._fields[Side._fields.index("terms") :], terms)

    def __getattr__(self, name: str) -> torch.Tensor:
        values: torch.Tensor = getattr(self._side, name).index_select(0, self._rows)
        if name in self._widths:
            values = values[:, : self._widths[name]].contiguous()
        setattr(self, name, values)
        return values
