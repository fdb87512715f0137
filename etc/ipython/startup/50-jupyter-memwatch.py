# Makes %memwatch known to IPython. Nothing is imported until the magic is used.
get_ipython().magics_manager.register_lazy("memwatch", "jupyter_memwatch")
