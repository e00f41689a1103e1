"""Apply `source.where` to a dump's rows, just as their own database would.

What SQL means depends on the server: on its types, collations, functions and time zone. So only
plain comparisons of a column with a value are applied, and anything else is refused. A guess could
let a private row through.
"""

import operator
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

import sqlglot
from sqlglot import exp

from dedup.errors import InputError
from dedup.sources.rows import as_text
from dedup.sources.sqldump.grammar import Column, Dialect

Values = Sequence[Any]
Test = Callable[[Values], bool | None]  # None is SQL's unknown

ORDERINGS = {exp.GT: operator.gt, exp.GTE: operator.ge, exp.LT: operator.lt, exp.LTE: operator.le}
# The kinds of column that can be compared, by how their types start. An array is none of them.
KINDS = {
    "truth": r"bool|boolean|bit(?: \( 1 \))?(?! \(| varying)",
    "number": r"(?:tiny|small|medium|big)?(?:int|integer|serial)\d?|decimal|numeric",
    "date": r"date|datetime|timestamp(?: \( \d \))? without",  # others depend on the time zone
    "text": r"(?:var|bp)?char|character|(?:tiny|medium|long|ci)?text|enum|(?:var)?binary|\w*blob",
}
POSTGRESQL_TRUTHS = dict.fromkeys(["t", "true", "y", "yes", "on", "1"], 1)
POSTGRESQL_TRUTHS |= dict.fromkeys(["f", "false", "n", "no", "off", "0"], 0)


class _Operand(NamedTuple):
    column: Column
    kind: str | None
    value: Callable[[Values], Any]  # of its kind: a number, a date or a text; None for NULL


class Condition:
    """A `where` that has been checked. `admits` takes a row's values under `columns`."""

    def __init__(self, where: str, table: Mapping[str, Column], dialect: Dialect) -> None:
        self._table, self._dialect = table, dialect
        self.columns: list[str] = []
        try:
            self._test = self._compile(sqlglot.parse_one(f"({where}\n)", dialect.parser))
        except (sqlglot.errors.SqlglotError, RecursionError):
            raise InputError("Cannot parse source.where. Check its SQL.") from None

    def admits(self, values: Values) -> bool:
        return self._test(values) is True

    def _compile(self, node: Any) -> Test:
        if node.args.get("negate"):
            positive = node.copy()
            positive.set("negate", None)
            return _negated(self._compile(positive))
        match node:
            case exp.Paren():
                return self._compile(node.this)
            case exp.Not():
                return _negated(self._compile(node.this))
            case exp.Or():
                return _any_of([self._compile(node.left), self._compile(node.right)])
            case exp.And():
                return _all_of([self._compile(node.left), self._compile(node.right)])
            case exp.Boolean() | exp.Literal(is_string=False):
                return lambda _: bool(self._constant(node, "number"))
            case exp.Column() | exp.Coalesce():
                return _negated(self._comparison(exp.EQ(this=node.copy(), expression=exp.false())))
            case exp.Is(expression=exp.Null()):
                return self._is_null(node.this)
            case exp.Is(expression=exp.Boolean(this=expected)):
                inner = self._compile(node.this)
                return lambda values: inner(values) is expected
            case exp.NEQ():
                return _negated(self._comparison(node))
            case exp.NullSafeEQ() | exp.NullSafeNEQ():
                equal, expected = self._comparison(node), isinstance(node, exp.NullSafeEQ)
                return lambda values: bool(equal(values)) is expected
            case exp.In(expressions=[_, *_] as listed):
                pairs = (exp.EQ(this=node.this.copy(), expression=item.copy()) for item in listed)
                return _any_of(list(map(self._comparison, pairs)))
            case exp.EQ() | exp.Like() | exp.ILike() | exp.GT() | exp.GTE() | exp.LT() | exp.LTE():
                return self._comparison(node)
        raise self._refusal(node)

    def _is_null(self, node: Any) -> Test:
        place = self._place(node)
        return lambda values: values[place] is None

    def _comparison(self, node: Any) -> Test:
        """Compare a column with a value: by order, by LIKE, or else for equality."""
        compare: Callable[[Any, Any], bool] = ORDERINGS.get(type(node), operator.eq)
        is_like = isinstance(node, exp.Like | exp.ILike)
        if node.this.is_number and node.expression.is_number and not is_like:  # such as 1 = 1
            outcome = compare(*(self._constant(side, "number") for side in (node.left, node.right)))
            return lambda _: outcome
        operand = self._operand(node.this)
        constant = self._constant(node.expression, operand.kind, node)
        if operand.kind == "text" and type(node) not in ORDERINGS:
            compare = self._text_comparison(node, operand.column, constant)
        elif operand.kind == "text" or is_like:
            raise self._refusal(node)
        elif operand.column.type.split()[0] == "date" and constant.time() != datetime.min.time():
            raise self._refusal(node)  # PostgreSQL drops the time, and MySQL does not

        def test(values: Values) -> bool | None:
            try:
                value = operand.value(values)
                return None if value is None else compare(value, constant)
            except (ValueError, ArithmeticError, TypeError):  # such as the date 'infinity'
                raise self._refusal(node) from None

        return test

    def _text_comparison(self, node: Any, column: Column, text: str) -> Callable[[str, str], bool]:
        """Where the collation may or may not make two texts equal, the comparison refuses."""
        server, name = self._dialect.server, column.type.split()[0]
        is_like = isinstance(node, exp.Like | exp.ILike)
        if is_like and "\\" in text:
            raise self._refusal(node)
        is_binary = column.affinity == "BLOB" or column.collation == "binary"
        is_by_case = re.search(r"_(?:bin|cs|ks)$", column.collation) or " binary" in column.type
        ignores_case = isinstance(node, exp.ILike) or name == "citext"
        ignores_case |= server == "mysql" and not (is_binary or is_by_case)
        is_certain = is_binary or (server == "postgres" and not column.collation)
        is_char = re.match(r"(?:bp)?char(?:acter)?\b(?! varying)", column.type)
        padding = " " if server == "postgres" and is_char and not is_like else ""
        same = _is_like if is_like else operator.eq

        def surely(value: str) -> str:
            return value.rstrip(padding).lower() if ignores_case else value.rstrip(padding)

        def compare(value: str, constant: str) -> bool:
            is_same = bool(same(surely(value), surely(constant)))
            if not (is_same or is_certain) and same(_loosely(value), _loosely(constant)):
                raise self._refusal(node)
            return is_same

        return compare

    def _operand(self, node: Any) -> _Operand:
        """A column, or COALESCE of a column and a value."""
        has_default = isinstance(node, exp.Coalesce) and len(node.expressions) == 1
        place = self._place(node.this if has_default else node)
        column = self._table[self.columns[place]]
        kinds = (
            kind for kind, types in KINDS.items() if re.match(rf"(?:{types})(?!\S)", column.type)
        )
        kind = None if "[" in column.type else next(kinds, None)
        if not kind or (has_default and column.type.startswith("bit")):
            raise self._refusal(node)
        read = {"text": as_text, "date": _as_date}.get(kind, Decimal)
        default = self._constant(node.expressions[0], kind) if has_default else None
        return _Operand(
            column, kind, lambda values: default if values[place] is None else read(values[place])
        )

    def _place(self, node: Any) -> int:
        """The place of a column among the values that `admits` takes."""
        if not isinstance(node, exp.Column):
            raise self._refusal(node)
        is_exact = self._dialect.server == "postgres" and node.this.quoted
        spellings = [node.name] if is_exact else [node.name.lower(), node.name]
        spellings += [name for name in self._table if name.lower() == node.name.lower()]
        name = next((name for name in spellings if name in self._table), None)
        if not name:
            raise InputError(f"source.where names the column {node.name}, which the table lacks.")
        if name not in self.columns:
            self.columns.append(name)
        return self.columns.index(name)

    def _constant(self, node: Any, kind: str | None, context: Any = None) -> Any:
        """The value that a literal has when it is compared with a column of this kind."""
        try:
            if kind in ("truth", "number") and isinstance(node, exp.Boolean):
                return int(node.this)
            if kind in ("truth", "number") and node.is_number:
                return Decimal(node.sql())
            if kind == "truth" and node.is_string and self._dialect.server == "postgres":
                return POSTGRESQL_TRUTHS[node.this.strip().lower()]
            if kind == "number" and node.is_string:
                return int(node.this)
            if kind in ("text", "date") and node.is_string:
                return node.this if kind == "text" else _as_date(node.this)
        except (KeyError, ValueError, ArithmeticError):
            pass
        raise self._refusal(context or node)

    def _refusal(self, node: Any) -> InputError:
        return InputError(
            f"In source.where, `{node.sql(self._dialect.parser)[:100]}` may mean something else on "
            "a backup than in its database, so nothing was read. Compare columns with values as "
            "they are stored, as in \"status = 'open' AND NOT hidden\", or use the live database."
        )


def _negated(test: Test) -> Test:
    return lambda values: None if (outcome := test(values)) is None else not outcome


def _any_of(tests: list[Test]) -> Test:
    def any_of(values: Values) -> bool | None:
        outcomes = {test(values) for test in tests}
        return True if True in outcomes else None if None in outcomes else False

    return any_of


def _all_of(tests: list[Test]) -> Test:
    return _negated(_any_of(list(map(_negated, tests))))


def _as_date(text: str) -> datetime:
    moment = datetime.min if text.startswith("0000-00-00") else datetime.fromisoformat(text)
    if moment.tzinfo:
        raise ValueError("a time zone")
    return moment


def _is_like(text: str, pattern: str) -> bool:
    wildcards = re.escape(pattern).replace("%", ".*").replace("_", ".")
    return bool(re.fullmatch(wildcards, text, re.DOTALL))


def _loosely(text: str) -> str:
    """Without what some collation ignores: case, accents, unprintable signs and final spaces."""
    signs = unicodedata.normalize("NFKD", text.casefold())
    return "".join(s for s in signs if s.isprintable() and not unicodedata.combining(s)).rstrip()
