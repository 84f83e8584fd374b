"""What a campaign stores, how that is read and upgraded, and whether it may be resumed."""
