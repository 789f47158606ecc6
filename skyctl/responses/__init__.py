"""The types of what `-o json` prints and the API answers.

Each is a TypedDict. The code that builds a response is checked against it by mypy, and the OpenAPI description is
generated from it, so the two cannot drift. At run time a response is a plain dict, which costs nothing to build or
encode. A `Response` is a whole answer and an `Info` is a part of one. They may gain keys, and never lose any.

TypedDict comes from typing_extensions, because pydantic cannot describe the standard one before Python 3.12.
"""
