"""The parts of the region detector that make its silence test hold on skewed, cyclic and bursty streams."""
