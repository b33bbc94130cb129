"""The nets, plans and lists of blobs in a MetaNetDef, by key."""

from collections.abc import Iterable
from typing import Any

from treadle.compat._gaps import explain_module

# fmt: off
__all__ = [
    "AddBlobs", "AddNet", "AddPlan", "GetApplicationSpecificInfo", "GetBlobs", "GetNet", "GetPlan",
    "ReplaceBlobs", "get_comp_name",
]
# fmt: on


def _entry(entries: Iterable[Any], key: str) -> Any:
    return next((entry.value for entry in entries if entry.key == key), None)


def get_comp_name(string: str, name: str) -> str:
    return f"{string}_{name}" if name else string


def GetNet(meta_net_def: Any, key: str) -> Any:
    return _entry(meta_net_def.nets, key)


def GetPlan(meta_net_def: Any, key: str) -> Any:
    return _entry(meta_net_def.plans, key)


def GetBlobs(meta_net_def: Any, key: str) -> Any:
    return _entry(meta_net_def.blobs, key) or []


def GetApplicationSpecificInfo(meta_net_def: Any, key: str) -> Any:
    return _entry(meta_net_def.applicationSpecificInfo, key)


def AddNet(meta_net_def: Any, net_name: str, net_def: Any) -> None:
    meta_net_def.nets.add(key=net_name, value=net_def)


def AddPlan(meta_net_def: Any, plan_name: str, plan_def: Any) -> None:
    meta_net_def.plans.add(key=plan_name, value=plan_def)


def AddBlobs(meta_net_def: Any, blob_name: str, blob_def: Iterable[str]) -> None:
    if _entry(meta_net_def.blobs, blob_name) is None:
        meta_net_def.blobs.add(key=blob_name)
    _entry(meta_net_def.blobs, blob_name).extend(blob_def)


def ReplaceBlobs(meta_net_def: Any, blob_name: str, blob_def: Iterable[str]) -> None:
    del GetBlobs(meta_net_def, blob_name)[:]
    AddBlobs(meta_net_def, blob_name, blob_def)


explain_module(__name__)
