"""One module for each shape of kernel; each fills its template with generated loads and stores."""
