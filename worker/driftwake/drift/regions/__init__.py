"""The region detector, which finds the regions, categories and classes that have stopped arriving."""
