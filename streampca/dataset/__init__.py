"""Arrays and their labels, and how several arrays form one data set. Nothing here reads a file."""
