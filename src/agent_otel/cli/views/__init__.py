"""What people look at: turns and reports, as lines for a terminal and as pages."""
