"""Any EnergyPlus model as a plant. Needs the `energyplus` extra."""
