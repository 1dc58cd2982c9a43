"""Follow a simulated hand with the network on board, and then on a PC over WiFi."""

import midge

for rate in ("onboard", "wifi"):
    summary = midge.fly_campaign(midge.FollowPlan.of("midge", rate=rate, seconds=4))
    print(f"{rate}: {summary['latency_ms']:.0f} ms late, {summary['rms_error_m']:.3f} m off")
