"""Runs a script that was written for `cuda` or `mps` on another device.

It is apart from torch_sinter, because a process that is to train on a real GPU must not import that.
"""
