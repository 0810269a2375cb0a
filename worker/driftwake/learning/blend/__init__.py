"""The default learner: cheap votes of different kinds, stacked by how they did when they were cast."""
