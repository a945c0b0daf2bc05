"""The tables that the model's `query` reads, for programs and spreadsheets."""

from dataclasses import asdict
from datetime import date, datetime
from typing import Any, Literal

from django.http import HttpRequest
from ninja import Field, Query, Router, Schema

from agent.tools import tables
from fleet.admin import spreadsheet
from fleet.reports import query
from fleetwarden.api.errors import checking_input

router = Router(tags=["tables"])

MAX_ROWS = 2000
TYPES = {float: "number", str: "text", bool: "boolean", date: "date", datetime: "time"}


class TableHead(Schema):
    name: str
    about: str
    columns: dict[str, str] = Field(description="The type of each.")


class TableQuestion(Schema):
    where: str = Field("", description="Like `gpu=4090, usd_per_hour<0.5`. All conditions must hold.")
    group_by: str = ""
    sort: str = Field("", description="A column. `-usd` is the highest first.")
    columns: str = Field("", description="`*` is all of them.")
    limit: int = Field(query.USUAL_LIMIT, ge=1, le=MAX_ROWS)


class TableRows(Schema):
    columns: list[str]
    rows: list[dict[str, Any]] = Field(description="Null is unknown.")
    total: int = Field(description="How many rows match, those beyond the limit included.")
    notes: list[str] = Field(description="What the rows cover, and what they don't.")


@router.get("/tables", response=list[TableHead])
def list_tables(request: HttpRequest) -> list[dict[str, Any]]:
    return [
        {"name": name, "about": table.about, "columns": {each.name: TYPES[each.kind] for each in table.columns}}
        for name, table in tables.TABLES.items()
    ]


@router.get("/tables/{table}", response=TableRows)
def query_table(
    request: HttpRequest, table: str, question: Query[TableQuestion], format: Literal["json", "csv"] = "json"
) -> Any:
    """A CSV has the same rows, with times in UTC. Its header `X-Total-Rows` says how many match."""
    chosen = tables.named(table)
    with checking_input():
        answer = query.run(chosen, **question.dict())
    if format == "json":
        return asdict(answer)
    response = spreadsheet.download(table, answer.columns, (list(row.values()) for row in answer.rows))
    response["X-Total-Rows"] = answer.total
    return response
