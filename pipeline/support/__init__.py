"""What any program needs: errors, files, processes, progress, checked settings and arrays."""
