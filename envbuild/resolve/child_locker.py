from dataclasses import replace

from envbuild.lock.model import Lock, LockedParent


def bare_child(lock: Lock, parent: LockedParent) -> Lock:
    return replace(lock, parent=parent, wheels=(), builds=(), devel_base=None)
