"""What all the scripts share: a broker process, clients for it, and a report."""
