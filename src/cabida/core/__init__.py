"""Values and decisions. No network, disk or clock."""
