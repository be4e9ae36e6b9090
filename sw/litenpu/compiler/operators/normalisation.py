"""Normalisations."""

from litenpu.compiler.operators.record import Record

RECORDS: dict[str, Record] = {}
