"""A width, a depth or a count of parts, in a built-in network."""

from typing import Annotated

from pydantic import Field

Size = Annotated[int, Field(gt=0, le=8192)]
