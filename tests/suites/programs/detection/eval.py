"""Evaluates as PaddleDetection's `tools/eval.py` does, which its wheel lacks."""

from detect import build

build("eval").evaluate()
