"""Label sources, and the schedule on which labels are requested."""
