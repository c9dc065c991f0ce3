"""TextCraft: crafting Minecraft items by text commands."""
