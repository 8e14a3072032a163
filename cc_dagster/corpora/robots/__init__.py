"""What the robots.txt records of some crawls say of a corpus's pages."""
