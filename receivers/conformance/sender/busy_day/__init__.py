"""The busy day: dozens of tasks at once, which share a host, its connections and some run ids."""
