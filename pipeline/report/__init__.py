"""Result tables to figures, claims and the PDF. Nothing here trains."""
