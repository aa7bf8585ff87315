"""What a compile is for: options, device profiles, capabilities and tuning choices."""
