"""The metadata is in setup.cfg, which can find packages or list them, but not both."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["minispec", "minispec.*"]), "minispec.weights"])
