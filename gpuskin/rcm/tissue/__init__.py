"""What each voxel shows: its features, masks, the skin's surface, and the cues."""
