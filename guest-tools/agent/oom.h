/* Who is killed when the guest runs out of memory: commands first, then the image's own, and never the agent.
 */
#pragma once

/* Without this call, as when the agent is tried on a host, the others do nothing. */
void oom_protect_agent(void);

/* A program inherits its rank, so a worker takes a command's while it starts one. */
void oom_rank_as_command(void);
void oom_rank_as_agent(void);
