"""The design as numeric columns plus factor codes, and the linear algebra on its products."""
