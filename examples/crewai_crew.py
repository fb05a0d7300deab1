"""A Crew whose agent reaches its tools through one script.

Needs the crewai extra and OPENAI_API_KEY. OPENAI_BASE_URL points it at another server.
"""

from crewai import Agent, Crew, Task
from crewai.tools import tool

from codemode import Codemode, ComponentRegistry

STOCK = {"bolts": 120, "nuts": 8, "washers": 3}
registry = ComponentRegistry()


@registry.register
def list_parts() -> list[str]:
    """The names of all parts."""
    return list(STOCK)


@registry.register  # One of CrewAI's own tools registers as it is.
@tool("in_stock")
def in_stock(part: str) -> int:
    """How many of a part are in stock."""
    return STOCK[part]


with Codemode(registry) as codemode:
    clerk = Agent(
        role="Stock clerk",
        goal="Answer questions about the stock",
        backstory="You look things up and never guess.",
        llm="openai/gpt-4o",
        tools=[codemode.as_crewai_tool()],
    )
    task = Task(description="Of which parts are there fewer than ten?", expected_output="Their names.", agent=clerk)
    print(Crew(agents=[clerk], tasks=[task]).kickoff())
