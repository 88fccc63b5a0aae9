"""What every package needs: atomic files, checked settings and optional extras."""
