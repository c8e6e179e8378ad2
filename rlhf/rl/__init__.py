"""The policy-gradient maths that both tracks use."""
