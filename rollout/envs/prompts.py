"""What the system prompt says about each of the paper's environments, built in or on an AgentGym server."""

INSTRUCTIONS = {
    "babyai": (
        "You are in a grid world and see only what is in front of you. Reach the goal with the listed "
        "actions. You can carry one thing, and a locked door needs the key of its colour."
    ),
    "textcraft": (
        "You craft Minecraft items. The actions are 'get 3 sand' for an item that cannot be crafted, "
        "'inventory', and 'craft 4 stick using 2 oak planks', which must follow a crafting command exactly. "
        "Where a command names a kind, such as planks, name an item of that kind."
    ),
    "sciworld": (
        "You do science experiments in a house. The actions are: look around, look at X, look in X, "
        "inventory, go to X, open X, close X, pick up X, put down X, move X to Y, pour X into Y, "
        "dunk X into Y, mix X, activate X, deactivate X, connect X to Y, disconnect X, use X on Y, read X, "
        "eat X, flush X, focus on X, wait, wait1. Focus only on what the task names: a wrong focus fails it. "
        "When asked which thing you mean, give its number."
    ),
    "webshop": (
        "You buy a product in a web shop. The actions are search[words], and click[button] for a button on "
        "the page. Choose the options that the task asks for, then click[Buy Now]."
    ),
    "deepsearch": (
        "Answer the question. A tool call is a search query, and returns passages. "
        "Give the final answer in as few words as you can."
    ),
}
