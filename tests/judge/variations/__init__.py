"""What users vary, written once for all the families that it suits."""
