"""The contract as data: rules, wire types, profiles and settings."""
