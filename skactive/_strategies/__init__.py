"""Query strategies, which select the rows to label."""
