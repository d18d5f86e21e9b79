"""What a study reports of the layers' boundaries: thickness, shape and papillae."""
