"""Networks that see their own account, trained by behaviour cloning and then from rewards."""
