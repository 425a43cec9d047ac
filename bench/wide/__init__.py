"""The wide group: every feature in every wait mode, against plain asyncio or threads."""
