"""The bits of NVML's clock event reasons that mean that a GPU has been slowed down."""

HARDWARE_SLOWDOWN, SOFTWARE_THERMAL, HARDWARE_THERMAL, POWER_BRAKE = 0x8, 0x20, 0x40, 0x80
# Fault topics are made from these names, and journals store the topics, so the names must not change.
HARDWARE_SLOWDOWNS = {
    HARDWARE_SLOWDOWN: "hardware slowdown",
    HARDWARE_THERMAL: "hardware thermal slowdown",
    POWER_BRAKE: "power brake",
}
ANY_HARDWARE_SLOWDOWN = sum(HARDWARE_SLOWDOWNS)
