"""Pictures and pages that both packages share."""
